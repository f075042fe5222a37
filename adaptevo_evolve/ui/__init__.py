"""Commands, terminal views and the HTML report."""
