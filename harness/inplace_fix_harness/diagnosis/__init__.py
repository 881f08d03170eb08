"""Turn the faults that the probe reports into findings, and into fixes verified by more runs."""
