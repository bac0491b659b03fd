"""What every command reports with: locations, findings, units and progress."""
