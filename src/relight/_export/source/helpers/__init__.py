"""What PyTorch has no equal of. A written file gets a copy of those that it uses.

So each may need only `torch`, `nn`, `F`, `Tensor` and the other helpers. They import
no torchvision, which must match the installed PyTorch build for build.
"""
