"""From frames to answers that have held, events and the inbox."""
