"""How kernels run in a `Runtime(debug=True)`. No other runtime calls any of this."""
