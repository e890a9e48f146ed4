"""How much of what is worth remembering reaches the model, and memory."""
