"""What a child process and its parent both rely on, their log's output included."""
