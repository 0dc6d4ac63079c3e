"""The stages that a sample goes through, and the driver that puts their result in service."""
