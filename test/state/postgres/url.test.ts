import { expect, test } from 'vitest';
import { serverAt } from '../../../src/state/postgres/url.ts';

test.each([
  ['postgres://u@db.example.org/d', true],
  ['postgres://u@192.0.2.1/d?sslmode=prefer', true],
  ['postgres://u@db.example.org/d?sslmode=require', true],
  ['postgres://u@127.0.0.1.example.org/d', true],
  ['postgres://u@localhost/d?host=db.example.org', true],
  ['postgres://u@db.example.org/d?sslmode=no-verify', false],
])('%s uses TLS, and verifies it: %s', (url, rejectUnauthorized) => {
  expect(serverAt(url, {}).config.ssl).toMatchObject({ rejectUnauthorized });
});

test.each([
  'postgres://u@localhost/d',
  'postgres://u@[::1]/d',
  'postgres://u@/d?host=/run/postgresql',
  'postgres://u@db.example.org/d?sslmode=disable',
])('%s uses no TLS', (url) => {
  expect(serverAt(url, {}).config.ssl).toBe(false);
});

test("the URL comes before libpq's variables, and the label has no password", () => {
  const environment = { PGHOST: 'other', PGPORT: '6000', PGPASSWORD: 'from the environment' };
  expect(serverAt('postgresql://a%40b:p%2F+ss@h/d?lease=5s', environment)).toMatchObject({
    label: 'postgres://a%40b@h:6000/d',
    leaseMs: 5000,
    config: { host: 'h', port: 6000, user: 'a@b', password: 'p/+ss', database: 'd' },
  });
});

test.each([
  ['postgres://u:12/rest@h/d', /^the state's PostgreSQL URL is malformed$/],
  ['postgres://u:12?rest@h/d', /^the state's PostgreSQL URL is malformed$/],
  ['postgres://u:pa#rest@h/d', /^the state's PostgreSQL URL is malformed$/],
  ['postgres://u:100%@h/d', /^the state's PostgreSQL URL is malformed$/],
  ['postgres://u@h/d?password=a&rest=b', /^the state's URL has an unknown parameter$/],
  ['postgres://u@h/d?ssl_mode=disable', /unknown parameter "ssl_mode"/],
  ['postgres://u@h/d?sslmode=verify', /sslmode cannot be "verify"/],
  ['postgres://u@h/d?sslmode=verify-ca', /needs sslrootcert/],
  ['postgres://u@h/d?lease=5', /lease must be a duration/],
])('%s is refused', (url, message) => {
  expect(() => serverAt(url, {})).toThrow(message);
});

test.each([
  ['-csearch_path=infra', { search_path: 'infra' }, undefined],
  ['-c search_path=a,\\ b  -c Role=x', { search_path: 'a, b', role: 'x' }, undefined],
  ['--search-path=infra --cluster=one endpoint=two', { search_path: 'infra' }, '--cluster=one endpoint=two'],
])('of the options %s, the settings are sent after login', (PGOPTIONS, settings, options) => {
  const server = serverAt('postgres://u@h/d', { PGOPTIONS });
  expect([Object.fromEntries(server.settings), server.config.options]).toEqual([settings, options]);
});

test.each(['0', '-1', 'soon'])('connect_timeout=%s still has a deadline', (seconds) => {
  expect(serverAt(`postgres://u@h/d?connect_timeout=${seconds}`, {}).connectMs).toBe(15_000);
});
