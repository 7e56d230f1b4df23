"""Every source of data becomes one manifest; decoding, splits, augmentation and sampling."""
