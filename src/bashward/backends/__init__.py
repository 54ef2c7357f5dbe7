"""The built-in back ends. None imports another, and nothing else imports them."""
