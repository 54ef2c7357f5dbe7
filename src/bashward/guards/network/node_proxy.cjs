// Loaded into every Node process by $NODE_OPTIONS. Before 22.21 Node reads no proxy setting, so this sends
// each TCP connection that leaves the sandbox through the proxy.
//
// TLS takes a socket over as soon as it connects, and would choke on the proxy's answer to CONNECT. So the
// request asks for none: the proxy joins the two ends, or resets the connection.
'use strict';

const fs = require('fs');
const net = require('net');

const proxy = /^http:\/\/([\w.-]+):(\d+)$/.exec(process.env.BASHWARD_PROXY || '');
const direct = new Set(['::', require('os').hostname(), ...(process.env.no_proxy || '').split(',')]);

if (proxy) {
  const connect = net.Socket.prototype.connect;
  net.Socket.prototype.connect = function (...given) {
    const [options, listener] = Array.isArray(given[0]) ? given[0] : net._normalizeArgs(given);
    const host = String(options.host || 'localhost');
    const toProxy = host === proxy[1] && String(options.port) === proxy[2];
    if (options.path || options.lookup || toProxy || direct.has(host) || !/^[\w.:-]+$/.test(host)) {
      return connect.apply(this, given);
    }
    const target = `${net.isIPv6(host) ? `[${host}]` : host}:${Number(options.port)}`;
    this.prependOnceListener('connect', () => {
      try {
        fs.writeSync(this._handle.fd, `CONNECT ${target} HTTP/1.0\r\nBashward-Answer: none\r\n\r\n`);
      } catch (error) {
        this.destroy(error);
      }
    });
    const rerouted = { ...options, host: proxy[1], port: Number(proxy[2]), family: 0 };
    return listener ? connect.call(this, rerouted, listener) : connect.call(this, rerouted);
  };
}
