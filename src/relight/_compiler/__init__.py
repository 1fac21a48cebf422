"""From a graph and its inputs' specs to a program: typing, passes, memory planning and execution."""
