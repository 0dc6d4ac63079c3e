"""Answers and events on an MQTT broker, with Home Assistant's discovery."""
