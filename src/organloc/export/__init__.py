"""Writing results in the formats that other tools open."""
