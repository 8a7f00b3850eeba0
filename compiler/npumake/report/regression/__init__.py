"""A comparison with a baseline: in the terminal, as JUnit XML, as Markdown and as the dashboard."""
