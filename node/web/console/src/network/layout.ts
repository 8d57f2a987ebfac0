import { byName, groupBy } from "../format";
import type { NetworkMap } from "../gen/client/apiv1/browse_pb";
import type { Grid, Node } from "../gen/client/apiv1/find_pb";

export interface Spot {
  x: number;
  y: number;
  r: number;
}

export interface Disc extends Spot {
  id: string;
  grid: Grid | undefined;
  members: Node[];
  /** It has room for its members' names. */
  roomy: boolean;
}

const margin = 22;
const heading = 46;

/** Places members on rings around their super-peer: well apart if they are few, and else as close as they fit. */
function rings(members: number, roomy: boolean) {
  const [first, step, gap] = roomy ? [Math.max(84, members * 12), 0, 1] : [50, 23, 23];
  const offsets: [number, number][] = [];
  let radius = first - step;
  while (offsets.length < members) {
    radius += step;
    const n = Math.min(Math.floor((2 * Math.PI * radius) / gap), members - offsets.length);
    for (let i = 0; i < n; i++) {
      const angle = (2 * Math.PI * (i + (n % 2 ? 0 : 0.5))) / n;
      offsets.push([radius * Math.sin(angle), -radius * Math.cos(angle)]);
    }
  }
  return { offsets, r: (members ? radius : 40) + (roomy ? 44 : 20) };
}

/** Gives each grid a disc, in rows that fill a view of the given shape, and each node its spot. */
export function layOut(map: NetworkMap, aspect: number) {
  const groups = groupBy(map.nodes, (node) => node.superPeer);
  const discs = [...groups].map(([id, members]) => {
    const roomy = members.length <= 17 && groups.size <= 8;
    members.sort((a, b) => byName(a.name, b.name));
    const grid = map.grids.find((g) => g.superPeer === id);
    return { id, grid, members, roomy, x: 0, y: 0, ...rings(members.filter((m) => m.id !== id).length, roomy) };
  });
  discs.sort((a, b) => byName(`${a.grid?.site} ${a.grid?.id}`, `${b.grid?.site} ${b.grid?.id}`));

  const cell = 2 * (Math.max(0, ...discs.map((d) => d.r)) + margin);
  const fit = (columns: number) => Math.min(aspect / (columns * cell), 1 / (Math.ceil(discs.length / columns) * (cell + heading)));
  const columns = discs.reduce((best, _, i) => (fit(i + 1) > fit(best) ? i + 1 : best), 1);
  const spots = new Map<string, Spot>();
  discs.forEach((disc, i) => {
    const row = Math.floor(i / columns);
    const spare = Math.max((row + 1) * columns - discs.length, 0);
    disc.x = ((i % columns) + 0.5 + spare / 2) * cell;
    disc.y = (row + 0.5) * (cell + heading) + heading / 2;
    let next = 0;
    for (const member of disc.members) {
      const [dx, dy] = (member.id !== disc.id && disc.offsets[next++]) || [0, 0];
      spots.set(member.id, { x: disc.x + dx, y: disc.y + dy, r: member.id === disc.id ? 23 : disc.roomy ? 15 : 8.5 });
    }
  });
  return { discs: discs as Disc[], spots, width: columns * cell, height: Math.ceil(discs.length / columns) * (cell + heading) };
}

/** A curve between the rims of two spots. It bends to one side, so that the way back does not hide it. */
export function arc(a: Spot, b: Spot) {
  const [dx, dy] = [b.x - a.x, b.y - a.y];
  const middle = { x: a.x + dx / 2 + dy / 5, y: a.y + dy / 2 - dx / 5 };
  const rim = (s: Spot) => {
    const part = (s.r + 6) / Math.hypot(middle.x - s.x, middle.y - s.y);
    return `${s.x + (middle.x - s.x) * part} ${s.y + (middle.y - s.y) * part}`;
  };
  return `M${rim(a)} Q${middle.x} ${middle.y} ${rim(b)}`;
}
