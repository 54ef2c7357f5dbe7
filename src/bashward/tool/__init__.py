"""The bash tool and the editor, for code that blocks and for asyncio, and the session beneath them."""
