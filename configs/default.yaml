# Every key has its default: the budget and the model's size follow the device.
