"""Values to protobuf messages and back, for the client and the server alike."""
