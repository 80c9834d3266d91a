//! Choosing the next table for some entries, from their sizes alone.
//!
//! Classes of size are cut into groups. A group takes a chain of up to three tables of one width,
//! each of which passes on what its buckets have no room for. The estimates treat a group's
//! entries as equal, and a bucket's load as Poisson. They only guide the choice: the placing
//! itself is exact.

/// An arrangement costs its capacity as a multiple of the data, this much for each multiple of
/// the shortest possible reply, and [`TABLE_COST`] for each table. So data that fills one table
/// of one plane to 46% stays in it.
const REPLY_COST: f64 = 0.85;
const TABLE_COST: f64 = 0.25;
const LONGEST_CHAIN: usize = 3;
/// Mean loads to try for a table that passes entries on, as shares of its room.
const LOADS: [f64; 4] = [0.5, 0.7, 0.85, 1.0];
/// A table that passes nothing on is sized so that about one try in e to this power succeeds.
const LUCK: f64 = 2.0;

/// Some entries, summed up.
#[derive(Clone, Copy, Default)]
struct Class {
    bytes: u64,
    squares: u128,
    longest: usize,
}

impl Class {
    fn join(self, other: Self) -> Self {
        Self {
            bytes: self.bytes + other.bytes,
            squares: self.squares + other.squares,
            longest: self.longest.max(other.longest),
        }
    }
}

/// Entries' sizes, in one class for each power of two.
#[derive(Clone, Default)]
pub struct Sizes([Class; 22]);

impl Sizes {
    pub fn join(self, other: Self) -> Self {
        Self(std::array::from_fn(|class| self.0[class].join(other.0[class])))
    }

    fn all(&self) -> Class {
        self.0.into_iter().fold(Class::default(), Class::join)
    }

    pub fn longest(&self) -> usize {
        self.all().longest
    }
}

impl FromIterator<usize> for Sizes {
    fn from_iter<I: IntoIterator<Item = usize>>(entries: I) -> Self {
        let mut sizes = Self::default();
        for bytes in entries {
            let class = &mut sizes.0[bytes.ilog2() as usize];
            let squares = (bytes as u128).pow(2);
            *class = class.join(Class { bytes: bytes as u64, squares, longest: bytes });
        }
        sizes
    }
}

/// A table to try.
#[derive(Clone, Copy, Debug)]
pub struct Draft {
    /// Longer entries are left for later tables.
    pub longest: usize,
    /// The bytes of all entries that are no longer.
    pub bytes: u64,
    pub planes: usize,
    /// The bytes of one bucket.
    pub room: usize,
    pub buckets: usize,
    /// The share of `bytes` that should overflow. Zero: look for a size at which nothing does.
    pub overflow: f64,
}

/// What tables cost for one database.
pub struct Costs {
    payload: usize,
    max_planes: usize,
    data_bytes: f64,
    least_planes: usize,
}

impl Costs {
    /// `None` if an entry is too long for any table.
    pub fn new(sizes: &Sizes, payload: usize, max_planes: usize) -> Option<Self> {
        let least_planes = sizes.longest().div_ceil(payload);
        let data_bytes = sizes.all().bytes.max((least_planes * payload) as u64) as f64;
        (least_planes <= max_planes).then_some(Self {
            payload,
            max_planes,
            data_bytes,
            least_planes,
        })
    }

    /// The first table of the cheapest arrangement of these entries, of which there are some.
    pub fn next_table(&self, sizes: &Sizes) -> Draft {
        let classes: Vec<Class> = sizes.0.into_iter().filter(|class| class.bytes > 0).collect();
        // The cheapest way to hold the classes from each one on, and its first table.
        let mut best: Vec<Option<(f64, Draft)>> = vec![None; classes.len() + 1];
        for first in (0..classes.len()).rev() {
            let mut group = Class::default();
            best[first] = Some(cheapest((first..classes.len()).map(|last| {
                group = group.join(classes[last]);
                let (cost, draft) = self.group(group, LONGEST_CHAIN);
                (cost + best[last + 1].map_or(0.0, |(rest, _)| rest), draft)
            })));
        }
        best[0].expect("there is a class").1
    }

    /// The cheapest table that holds all these entries.
    pub fn last_table(&self, sizes: &Sizes) -> Draft {
        self.group(sizes.all(), 1).1
    }

    fn group(&self, Class { bytes, squares, longest }: Class, tables: usize) -> (f64, Draft) {
        // Equal entries of this size give a bucket's load the true mean and variance.
        let size = squares as f64 / bytes as f64;
        let (count, least) = (bytes as f64 / size, longest.div_ceil(self.payload));
        let widths = [2, 3, 4, 6, 8, 12, 16].map(|halves| (least * halves).div_ceil(2));
        cheapest(widths.into_iter().map(|planes| {
            let planes = planes.min(self.max_planes);
            let room = planes * self.payload;
            let fit = ((room - longest) as f64 / size).floor() + 1.0;
            let (cost, (buckets, overflow)) = match bytes <= room as u64 {
                true => (self.table(planes, 1.0), (1.0, 0.0)),
                false => self.chain(planes, count, fit, tables),
            };
            (cost, Draft { longest, bytes, planes, room, buckets: buckets as usize, overflow })
        }))
    }

    /// The cost of `count` entries in buckets of `fit`, and the first table's buckets and overflow.
    fn chain(&self, planes: usize, count: f64, fit: f64, tables: usize) -> (f64, (f64, f64)) {
        let enough = buckets_for_all(count, fit);
        let passing = LOADS.into_iter().filter(|_| tables > 1).map(|load| {
            let buckets = (count / (load * fit)).ceil();
            let passed = buckets * excess(count / buckets, fit);
            let (rest, _) = self.chain(planes, passed, fit, tables - 1);
            (self.table(planes, buckets) + rest, (buckets, passed / count))
        });
        cheapest([(self.table(planes, enough), (enough, 0.0))].into_iter().chain(passing))
    }

    fn table(&self, planes: usize, buckets: f64) -> f64 {
        buckets * (planes * self.payload) as f64 / self.data_bytes
            + REPLY_COST * planes as f64 / self.least_planes as f64
            + TABLE_COST
    }
}

fn cheapest<T>(options: impl Iterator<Item = (f64, T)>) -> (f64, T) {
    options.min_by(|a, b| a.0.total_cmp(&b.0)).expect("there is an option")
}

/// The Poisson probability of this load. `libm` gives the same bits on every replica.
fn probability(mean: f64, load: f64) -> f64 {
    libm::exp(load * libm::log(mean) - mean - libm::lgamma(load + 1.0))
}

/// The mean number of entries that a bucket of `fit` has no room for. Needs `mean <= fit`.
fn excess(mean: f64, fit: f64) -> f64 {
    let (mut chance, mut sum) = (probability(mean, fit), 0.0);
    // The terms are negligible past six deviations.
    for over in 1..8 + 6 * mean.sqrt() as u32 {
        chance *= mean / (fit + f64::from(over));
        sum += f64::from(over) * chance;
    }
    sum
}

/// About the fewest buckets of `fit` among which none overflows.
fn buckets_for_all(count: f64, fit: f64) -> f64 {
    let overflowing = |buckets: f64| {
        // Past `fit`, the probabilities fall at least as fast as this geometric series.
        let mean = count / buckets;
        buckets * probability(mean, fit + 1.0) / (1.0 - mean / (fit + 2.0))
    };
    let mut high = (count / fit).ceil().max(1.0);
    let mut low = high;
    while overflowing(high) > LUCK {
        (low, high) = (high, 2.0 * high);
    }
    for _ in 0..10 {
        let middle = ((low + high) / 2.0).ceil();
        *if overflowing(middle) > LUCK { &mut low } else { &mut high } = middle;
    }
    high
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sizes add up, so those of a huge list can be had without making it.
    #[test]
    fn counts_of_any_number_take_one_table_of_one_plane() {
        // A hash, a length, and a count that gains a digit in one case of five.
        let entry = |at: usize| 18 + (1..6).filter(|&n| at.is_multiple_of(5usize.pow(n))).count();
        let mut sizes: Sizes = (0..12_208).map(entry).collect();
        // The thirteenth doubling gives 100 million.
        for _ in 0..16 {
            sizes = sizes.clone().join(sizes);
            for (payload, least_fill) in [(14_840, 0.8), (2040, 0.55)] {
                let draft = Costs::new(&sizes, payload, 1000).unwrap().next_table(&sizes);
                assert_eq!((draft.planes, draft.overflow, draft.longest), (1, 0.0, 23));
                let fill = draft.bytes as f64 / (draft.buckets * payload) as f64;
                assert!(fill > least_fill, "{draft:?} fills {fill}");
            }
        }
    }
}
