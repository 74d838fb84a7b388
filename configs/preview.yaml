# A first look. The model's size follows the budget and the device.
max_seconds: 20
checkpoint:
  previews: 1
