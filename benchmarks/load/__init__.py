"""Callers list, freeze and cancel while writers change the Sessions under them."""
