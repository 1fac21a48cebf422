"""Models as PyTorch source, to be read, edited and trained without Relight.

`translation` turns a graph into steps, with a template for each operator. `idioms`, `blocks`, `variants` and
`containers` find the structure that a person would have written, and `printing` writes it down. `conversion` runs the
file in a process of its own before it puts it in place.

Text from a model reaches the file only through `names`. All other text is a template's, or a parsed attribute.
"""
