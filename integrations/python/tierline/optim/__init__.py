"""Drop-in optimizers whose state is in host memory, in fp32, whichever device the model is on."""

from tierline.optim.adam import Adam, AdamW
from tierline.optim.sgd import SGD

__all__ = ["SGD", "Adam", "AdamW"]
