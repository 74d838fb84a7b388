# The best result. The model's size follows the budget and the device.
max_seconds: 3600
render:
  stop_transmittance: 5e-4
  shaded_samples: 64
checkpoint:
  previews: 12
