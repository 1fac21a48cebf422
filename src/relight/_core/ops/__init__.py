"""How an operator is defined, given its attributes, and planned for its inputs."""
