"""The process that answers predictions. It never imports torch."""
