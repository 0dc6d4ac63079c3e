"""Which samples are kept: the reservoir and the probes."""
