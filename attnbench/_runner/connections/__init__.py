"""The controller's end of a fork server and of its workers."""
