"""Tables, figures and the HTML report over many runs."""
