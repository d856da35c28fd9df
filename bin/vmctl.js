#!/usr/bin/env node
// CommonJS, since Node's loader for ES modules takes as long to start as the rest of "vmctl --help".
require('../dist/start.cjs').start(require('node:path').join(__dirname, '..', 'dist'), require);
