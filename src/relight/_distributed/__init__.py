"""Training in several processes, on torch.distributed. Nothing imports this until a program asks for a job."""
