"""The subcommands of `relight`, and what they share. `relight._cli` chooses among them."""
