"""Where codes and their scales lie in memory, and views and chunks of them."""
