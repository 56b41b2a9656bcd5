"""advskm_plus: linear discriminants on fixed views of a window, adapted by self-training, in NumPy."""
