"""The Messages API's shapes: tool definitions, and `tool_use` blocks."""
