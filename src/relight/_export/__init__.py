"""The way out: graphs and their weights as ONNX, torch.export and safetensors files, and as PyTorch modules."""
