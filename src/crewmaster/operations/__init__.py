"""Operations, and their compilation into plans."""
