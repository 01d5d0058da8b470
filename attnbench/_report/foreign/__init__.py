"""Result files of other tools. They can be shown, and never judged."""
