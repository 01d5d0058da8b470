"""One recipe in each file. attnbench._install finds and runs them, and docs/recipes.md describes them."""
