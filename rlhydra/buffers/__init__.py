"""Where batches come from. A buffer is a store, a sampler and a view.

The store keeps each step once. The sampler picks items by number. The view reads an item, such as
an n-step transition or a sequence, out of the store. Batches are gathered in NumPy, for many
updates at once.
"""
