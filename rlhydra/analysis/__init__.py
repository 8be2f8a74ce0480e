"""From run directories to statistics, figures and a report."""
