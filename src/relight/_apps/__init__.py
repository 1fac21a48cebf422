"""The subcommands and the public tools. With `_cli`, they are all of `relight` that stands above the front ends."""
