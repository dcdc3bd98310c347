"""A detector that fuses logs, measurements, traffic and topology. It is the one classifier in PyTorch."""
