"""Commands for maintainers. `./dev` runs them."""
