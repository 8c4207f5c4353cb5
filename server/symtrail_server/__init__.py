"""The mathematics, the engine and the gRPC service."""
