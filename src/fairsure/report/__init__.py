"""Tables, figures and the page: views of saved results."""
