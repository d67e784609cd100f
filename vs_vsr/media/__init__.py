"""Types that decoders and encoders share."""
