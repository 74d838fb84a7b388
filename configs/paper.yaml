# The model, steps and batch of instant-ngp (Müller, Evans, Schied and Keller, 2022), whatever the device.
max_steps: 35000
field:
  num_levels: 16
  level_dim: 2
  base_resolution: 16
  finest_resolution: 2048
  log2_hashmap_size: 19
  gridtype: hash
  density_width: 64
  color_width: 64
  color_layers: 2
render:
  steps: 591  # 1,024 along the cube's diagonal
  occupancy_resolution: 128
  occupancy_threshold: 0.01
  stop_transmittance: 1e-4
  shaded_samples: 0
train:
  batch_samples: 262144
  learning_rate: 1e-2
  network_learning_rate: 1e-2
  table_decay: 0
  coarse_to_fine: false
  error_sampling: false
  robust: false
  appearance: false
  refine_poses: false
