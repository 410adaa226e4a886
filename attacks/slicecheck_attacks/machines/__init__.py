"""The machines that targets run on, and the transports that reach their agents."""
