"""The experiments of Rudolph, Tomforde and Hähner (2019), on our reconstruction of its scenes."""
