"""One recipe in each file. attnbench._build finds and runs them, and docs/recipes.md describes them."""
