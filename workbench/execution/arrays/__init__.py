"""A runtime's side of registered data: taking it in, lending it out and giving it back."""
