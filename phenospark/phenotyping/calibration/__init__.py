"""How the default method weighs concepts without labels: signs, then the naming rate, then the fit."""
