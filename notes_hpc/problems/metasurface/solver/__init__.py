"""The Fourier modal method for a layer patterned in x and y, without its modes where that is safe.

With e = (Ex, Ey) and h = (Hy, -Hx) as vectors of Fourier coefficients, the fields in the layer obey
e' = i A h and h' = i B e, where z is in units of 1/k. `basis` chooses the functions, `operators` builds A and
B, `crossing` carries the fields to the layer's faces, and `response` matches them to the surroundings.

Gradients pass backwards through the same steps. `by_m` always means that d objective = Re(sum(by_m * dm)).
"""
